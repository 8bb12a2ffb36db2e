#compdef qyard
# Completion for qyard in zsh. qyard itself says what may follow.
_qyard() {
    local line word about
    local -a lines offers
    lines=(${(f)"$(${~words[1]} completion --offer "${(@Q)words[2,CURRENT-1]}" "$PREFIX" 2>/dev/null)"})
    compset -P 1 '--*='
    for line in $lines; do
        word=${line%%$'\t'*} about=${line#*$'\t'}
        if [[ $word == :files ]]; then
            _files
            return
        fi
        offers+=("${word//:/\\:}${about:+:$about}")
    done
    _describe qyard offers
}
if [[ $zsh_eval_context[-1] == loadautofunc ]]; then
    _qyard "$@"
else
    (( $+functions[compdef] )) || { autoload -Uz compinit && compinit }
    compdef _qyard qyard
fi
