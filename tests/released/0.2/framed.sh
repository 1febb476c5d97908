# A framed handler that does no more than the protocol asks. It answers each call with its input.
echo ready >&4
while read -r id length <&3; do
    read -r -N "$length" input <&3
    printf '%s ok %s\n%s' "$id" "$length" "$input" >&4
done
