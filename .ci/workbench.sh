# Sourced, not run. Installs actionlint, which checks deploy/github-actions.yml.

if ! command -v actionlint >/dev/null; then
    _actionlint="${XDG_CACHE_HOME:-$HOME/.cache}/agentreach/actionlint"
    if [ ! -x "$_actionlint/bin/actionlint" ]; then
        micromamba create -y -q -p "$_actionlint" -c conda-forge actionlint
    fi
    export PATH="$PATH:$_actionlint/bin"
fi
