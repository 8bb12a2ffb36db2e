# Completion for qyard in bash. qyard itself says what may follow.
_qyard() {
    local words=() current=$2 word about i
    # Bash makes a word of its own of the "=" in --queue=long.
    for ((i = 1; i < COMP_CWORD; i++)); do
        [[ ${COMP_WORDS[i]} == = ]] || words+=("${COMP_WORDS[i]}")
    done
    COMPREPLY=()
    while IFS=$'\t' read -r word about; do
        if [[ $word == :files ]]; then
            compopt -o default
        else
            COMPREPLY+=("$word")
        fi
    done < <("${1/#\~/$HOME}" completion --offer "${words[@]}" "$current" 2>/dev/null)
}
complete -F _qyard qyard
