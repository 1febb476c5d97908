#!/bin/sh
exec spadger cancel "$@"
