# shellcheck shell=sh
# Installs the distribution's python3 on a host that has none.
# Standard input has a line each for `refresh`, `install`, `python` and `busy` of managers.py, the
# seconds to wait for the package manager's lock, and a proxy or nothing.
read -r refresh
read -r install
read -r python
read -r busy
read -r timeout
read -r proxy
[ -z "$proxy" ] || export http_proxy="$proxy" https_proxy="$proxy"
export LC_ALL=C DEBIAN_FRONTEND=noninteractive NEEDRESTART_SUSPEND=1 PATH="$PATH:/usr/sbin:/sbin"
trap '' HUP # a lost connection must not stop the package manager half-way

# Runs a command line, and again each second while another program holds the lock.
run_when_free() {
    until output=$(sh -c "$1" 2>&1 </dev/null); do
        if [ "$timeout" -le 0 ] || ! printf '%s\n' "$output" | grep -Eq "$busy"; then
            printf '%s\n' "$output"
            return 1
        fi
        timeout=$((timeout - 1))
        sleep 1
    done
}

(run_when_free "$refresh") # one source that fails is no reason to stop
sshd -t >/dev/null 2>&1 && sshd_worked=yes
run_when_free "$install $python"
status=$?
# A library that came with Python may be too new for the installed sshd.
if [ -n "${sshd_worked-}" ] && ! sshd -t; then
    run_when_free "$install openssh-server"
    sshd -t || { echo 'error: sshd is broken. Keep a session open, and repair it.' && exit 1; }
fi
exit $status
