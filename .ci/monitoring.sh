# Sourced, not run, after servers.sh. Installs Prometheus, promtool and Compose for the tests of
# deploy/. No system service is started, and Compose only checks a file, so it needs no Docker.

declare -F _from_debian >/dev/null || source "$(dirname "${BASH_SOURCE[0]}")/servers.sh"

{ command -v prometheus && command -v promtool; } >/dev/null || _from_debian prometheus ||
    _from_conda_forge prometheus promtool
command -v docker-compose >/dev/null || docker compose version >/dev/null 2>&1 ||
    _from_conda_forge docker-compose docker-compose
