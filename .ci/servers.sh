# Sourced, not run. Installs the servers that the tests start, and puts them on PATH.
# No system service is started: each test runs its own server on loopback.

_servers_cache="${XDG_CACHE_HOME:-$HOME/.cache}/agentreach"

_has_postgres() {
    command -v initdb >/dev/null || ls /usr/lib/postgresql/*/bin/initdb >/dev/null 2>&1
}

_from_debian() {
    command -v apt-get >/dev/null && [ "$(id -u)" = 0 ] || return 1
    (
        # Debian starts a service as it installs it, unless this file says no.
        if [ ! -e /usr/sbin/policy-rc.d ]; then
            trap 'rm -f /usr/sbin/policy-rc.d' EXIT
            printf '#!/bin/sh\nexit 101\n' >/usr/sbin/policy-rc.d
            chmod +x /usr/sbin/policy-rc.d
        fi
        apt-get update -qq &&
            DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$1"
    )
}

_from_conda_forge() {
    if [ ! -x "$_servers_cache/$1/bin/$2" ]; then
        micromamba create -y -q -p "$_servers_cache/$1" -c conda-forge "$1" || return 1
    fi
    # Last, so that nothing else in that folder hides a system program.
    export PATH="$PATH:$_servers_cache/$1/bin"
}

_has_postgres || _from_debian postgresql || _from_conda_forge postgresql initdb
command -v redis-server >/dev/null || _from_debian redis-server ||
    _from_conda_forge redis-server redis-server
command -v temporal >/dev/null || _from_conda_forge temporalio-cli temporal
