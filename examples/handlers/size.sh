#!/bin/sh
# A handler: find . | spadger run --handler size='sh size.sh'

while IFS= read -r path; do
    if [ -f "$path" ]; then
        printf 'ok %s\n' "$(wc -c <"$path")"
    else
        printf 'error not a file: %s\n' "$path"
    fi
done
