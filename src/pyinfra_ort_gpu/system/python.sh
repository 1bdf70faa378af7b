# shellcheck shell=sh
# Installs the distribution's python3 on a host that has none.
# Standard input: the package manager, the seconds to wait for its lock, and a proxy or nothing.
read -r manager
read -r patience
read -r proxy
[ -z "$proxy" ] || export http_proxy="$proxy" https_proxy="$proxy"
export LC_ALL=C DEBIAN_FRONTEND=noninteractive NEEDRESTART_SUSPEND=1 PATH="$PATH:/usr/sbin:/sbin"
trap '' HUP # a lost connection must not stop the package manager half-way

patiently() {
    until said=$("$@" 2>&1 </dev/null); do
        case $said in
        *'Could not get lock'* | *'already locked by'* | *'another copy is running'*) ;;
        *) patience=0 ;;
        esac
        [ "$patience" -gt 0 ] || { printf '%s\n' "$said" && return 1; }
        patience=$((patience - 1))
        sleep 1
    done
}

if [ "$manager" = apt ]; then
    (patiently apt-get -q update) # one source that fails is no reason to stop
    patiently apt-get -qy --no-remove --no-install-recommends install python3 ca-certificates
else
    patiently "$manager" -y --setopt=exit_on_lock=1 install python3
fi
