spadger completions fish | source
