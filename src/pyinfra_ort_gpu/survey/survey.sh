# shellcheck shell=sh
# Reads a host and changes nothing. POSIX sh, and few processes: it runs on every host, every run.
# It prints sections, which the Python modules beside it parse. Stored records are printed as they
# are. The script reads only the paths in `watch` and `systemd.env`, to look them up on the host.
#
# Set before it:  MARK     starts each section's heading; random, so no file can imitate it
#                 PREFIX   ort_prefix, or empty
#                 TIMEOUT  seconds to wait for a program that may hang
#                 PYTHONS  interpreters that the settings name, one a line
#                 HOMES    CUDA folders that the settings name, one a line
#                 WATCHED  an extended regular expression for the start of the libraries' names,
#                          made from the table in model/nvidia.py
#                 BUILDING not empty if a stack may be built from source
#                 HISTORY  not empty if the stacks' histories are wanted
#                 ALL      not empty if the manifest of every generation is wanted
#                 LISTER   a Python program that lists the stacks' processes, if they are wanted
#                 MODULES  the line of input that gives that program its code

NL='
'
FOUND_PYTHON=$(command -v python3)
PATH=$PATH:/usr/bin:/bin:/usr/sbin:/sbin:/usr/local/nvidia/bin:/usr/lib/wsl/lib
export PATH LC_ALL=C

section() { printf '\n%s %s\n' "$MARK" "$*"; }

copy() { while IFS= read -r line || [ -n "$line" ]; do printf '%s\n' "$line"; done; }

# show SECTION FILE [cat]
# `read` takes a byte at a time, which beats starting `cat` only for a few hundred of them.
show() { [ -r "$2" ] && section "$1" && "${3-copy}" <"$2"; }

# limited SECONDS COMMAND...
# A process that is stuck in the driver cannot be killed. The `cat` between us can, which frees us.
limited() {
    seconds=$1
    shift
    if command -v timeout >/dev/null; then
        timeout -s KILL "$seconds" sh -c '"$@" 2>&1 | cat' sh "$@"
    else
        "$@" 2>&1
    fi
}

expand_home() {
    case $1 in
    \~/*) path=$HOME/${1#??} ;;
    *) path=$1 ;;
    esac
}

# unsafe PATH: for root, prints the path and each folder above it that another user can change.
unsafe() {
    [ "$uid" = 0 ] || return 0
    target=$1
    set --
    for up in "$target" "$(readlink -m "$target")"; do
        while [ -n "$up" ]; do
            [ -e "$up" ] && set -- "$@" "$up"
            up=${up%/*}
        done
    done
    stat -L -c '%u:%g:%A %n' "$@" | while read -r rights name; do
        case $rights in
        0:0:????????-? | 0:*:?????-??-?) continue ;;
        0:*[tT]) [ "$name" = "$target" ] || continue ;; # in /tmp, nobody can replace root's files
        esac
        printf '%s\n' "$name"
    done
}

identity() {
    section id
    own=$(id)
    uid=${own#uid=} uid=${uid%%[!0-9]*}
    printf '%s\n' "$uid"
    if [ -n "${SUDO_USER-}" ]; then id "$SUDO_USER"; else printf '%s\n' "$own"; fi
    section uname
    uname -srm
    show os-release /etc/os-release || show os-release /usr/lib/os-release
    section libc
    getconf GNU_LIBC_VERSION || ldd --version 2>&1
    section container
    for file in /.dockerenv /run/.containerenv /run/systemd/container /run/secrets/kubernetes.io; do
        [ -e "$file" ] && echo "$file"
    done
    [ -d /run/systemd/system ] && section systemd
    show cgroup /proc/1/cgroup
    show boot /proc/sys/kernel/random/boot_id
    section environment
    printf '%s\n' "${CUDA_VISIBLE_DEVICES-unset}" "${LD_LIBRARY_PATH-}" "${LD_PRELOAD-}"
    if [ -e /run/fapolicyd.pid ]; then
        section fapolicyd
        cat /etc/fapolicyd/fapolicyd.conf /etc/fapolicyd/*.rules
    fi
    show system-record /var/lib/ort-gpu/system.json cat
}

jetson() {
    show tegra /etc/nv_tegra_release
    if [ -e /var/lib/dpkg/info/nvidia-l4t-core.list ]; then
        section l4t-core
        dpkg-query -W nvidia-l4t-core
    fi
    for file in compatible model; do
        [ -r /proc/device-tree/$file ] && section board-$file && tr '\0' '\n' </proc/device-tree/$file
    done
    show board-model /tmp/nv_jetson_model
    [ -e /dev/nvmap ] || return
    section tegra-devices
    for file in /dev/nvmap /dev/nvhost-ctrl-gpu /dev/nvgpu/igpu0/ctrl /dev/dri/renderD128; do
        # Under sudo the modes must tell, since it is the login's access that matters.
        [ "$uid" != 0 ] && [ -r $file ] && [ -w $file ] || stat -L -c '%A %U %G %n' $file
    done
}

gpus() {
    section pci
    for device in /sys/bus/pci/devices/*; do
        if read -r vendor <"$device/vendor" && [ "$vendor" = 0x10de ]; then
            read -r model <"$device/device"
            read -r class <"$device/class"
            echo "${device##*/} $model $class"
        fi
    done
    show module /proc/driver/nvidia/version
    if command -v nvidia-smi >/dev/null; then
        fields=index,name,uuid,pci.bus_id,pci.device_id,driver_version
        section smi
        # Older drivers know fewer fields, and refuse the whole query for one.
        for more in ,compute_cap,mig.mode.current ,mig.mode.current ''; do
            if ! answer=$(limited "$TIMEOUT" nvidia-smi --query-gpu=$fields$more --format=csv); then
                answer='nvidia-smi did not answer'
            fi
            case $answer in *'not a valid field'*) ;; *) break ;; esac
        done
        printf '%s\n' "$answer"
        case $answer in
        *'did not answer'*) return ;;
        *Enabled*) section smi-list && limited "$TIMEOUT" nvidia-smi -L ;;
        esac
    fi
    case ${answer-Unable} in *Unable* | *'Unknown Error'* | *'No devices'*)
        section module-gpus
        limited "$TIMEOUT" cat /proc/driver/nvidia/gpus/*/information
        ;;
    esac
}

loader() {
    for file in /etc/ld.so.conf /etc/ld.so.conf.d/*.conf; do show "ld.so $file" "$file"; done
    section ld.so.cache
    cached=$(ldconfig -p | grep -E "^.($WATCHED)")
    printf '%s\n' "$cached"
    [ -e /usr/local/cuda ] && section cuda-link && readlink -f /usr/local/cuda
}

# The libraries of CUDA, cuDNN, TensorRT, the driver and C++ in every folder that may hold them.
libraries() {
    set -- /usr/local/cuda*/lib64 /usr/local/cuda*/lib /usr/local/cuda*/targets/*/lib \
        /opt/cuda/lib64 /usr/lib/*-linux-gnu /usr/lib64 /usr/local/lib /usr/lib/wsl/lib
    IFS=$NL
    set -f
    for path in $HOMES; do
        section home "$path"
        expand_home "$path"
        for folder in "$path/lib64" "$path/lib"; do
            cd -P "$folder" && pwd && set -- "$@" "$folder"
        done
    done
    previous=
    for line in $cached; do
        path=${line#*=> }
        [ "${path%/*}" = "$previous" ] || set -- "$@" "${path%/*}"
        previous=${path%/*}
    done
    set +f
    unset IFS
    seen=$NL
    for folder; do
        cd -P "$folder" || continue
        case $seen in *"$NL$PWD$NL"*) continue ;; esac
        seen=$seen$PWD$NL
        section folder "$PWD"
        printf '%s\n' lib*.so.* | grep -E "^($WATCHED)" | while IFS= read -r file; do
            [ -s "$file" ] && printf '%s\n' "$file"
        done
        for file in ../bin/nvcc ../../../bin/nvcc; do
            [ -x $file ] && echo nvcc
        done
        for file in libcudnn.so.[89] libnvinfer.so.*; do
            [ -e "$file" ] || continue
            section cudnn-package "$PWD"
            case $PWD in
            /usr/lib/*-linux-gnu) dpkg-query -W -f '${db:Status-Abbrev}${Package} ${Version}\n' 'libcudnn[89]*' 'libnvinfer[0-9]*' ;;
            /usr/lib64) limited "$TIMEOUT" rpm -qf libcudnn.so.? libnvinfer.so.* ;;
            esac
            break
        done
    done
    cd /
}

# ask_python PATH LABEL: the interpreter behind any shim or virtual environment, and its version.
ask_python() {
    if [ -z "$(unsafe "$1")" ]; then
        answer=$(limited "$TIMEOUT" "$1" -I -S -B -c '
import os, sys, sysconfig
if not sysconfig.get_config_var("Py_GIL_DISABLED") and sys.implementation.name == "cpython":
    print("%d.%d" % sys.version_info[:2], os.path.realpath(sys.executable))')
        case $answer in 3.*' /'*) ;; *) return ;; esac
        [ -z "$(unsafe "${answer#* }")" ] && section python "$2" && printf '%s\n' "$answer" && return
    fi
    section unsafe-python "$1"
}

# minimal PATH: true for Debian's python3-minimal, which lacks most of the standard library.
minimal() {
    set -- "/usr/lib/${1##*/}"
    [ -e "$1/os.py" ] && [ ! -e "$1/ctypes" ] && [ ! -e "$1/http" ]
}

pythons() {
    for file in /usr/bin/python3.[6-9] /usr/bin/python3.[1-9][0-9]; do
        [ -x "$file" ] && minimal "$file" && section minimal-python "$file"
    done
    section pythons
    for file in /usr/bin/python3.[6-9] /usr/bin/python3.[1-9][0-9] /usr/libexec/platform-python3.6; do
        [ -x "$file" ] && ! minimal "$file" && echo "$file"
    done
    section no-distutils
    for folder in /usr/lib/python3.[6-9]; do
        [ -e "$folder/os.py" ] && [ ! -e "$folder/distutils/dist.py" ] && echo "/usr/bin/${folder##*/}"
    done
    section system-numpy
    printf '%s\n' /usr/lib/python3/dist-packages/numpy-*-info /usr/lib64/python3*/site-packages/numpy-*-info
    section python-default
    for file in /usr/bin/python3.[6-9] /usr/bin/python3.[1-9][0-9]; do
        # shellcheck disable=SC3013 # every shell has -ef
        [ "$file" -ef /usr/bin/python3 ] && echo "$file"
    done
    for file in /usr/local/bin/python3.[6-9] /usr/local/bin/python3.[1-9][0-9]; do
        [ -x "$file" ] && ask_python "$file" ''
    done
    case $FOUND_PYTHON in '' | /usr/bin/* | /bin/*) ;; *) ask_python "$FOUND_PYTHON" '' ;; esac
    [ -n "$PYTHONS" ] && printf '%s\n' "$PYTHONS" | while IFS= read -r asked; do
        expand_home "$asked"
        [ -x "$path" ] && ask_python "$path" "$asked" </dev/null
    done
}

build_tools() {
    section build-tools
    for program in git patch; do command -v $program >/dev/null && echo $program; done
    for file in g++ /usr/bin/g++-* /usr/bin/gcc*-g++ /opt/rh/*/root/usr/bin/g++; do
        version=$("$file" -dumpversion) && echo "g++ ${version%%.*}"
    done
    for file in /usr/include/python3*/Python.h /usr/include/cudnn.h /usr/include/*-gnu/cudnn.h \
        /usr/include/NvOnnxParser.h /usr/include/*-gnu/NvOnnxParser.h; do
        [ -e "$file" ] && echo "$file"
    done
}

# manifests LABEL FOLDER: a generation's manifest, and its backup copy if that differs.
manifests() {
    section generation "$1"
    show "manifest $1" "$2/manifest.json" cat
    cmp -s "$2/manifest.json" "$2/.manifest.json" || show "manifest-copy $1" "$2/.manifest.json" cat
}

# True in a generation that was built in another folder, and then moved or copied here.
# shellcheck disable=SC2162,SC3013 # values are quoted with backslashes; every shell has -ef
moved() {
    while IFS='=' read variable value; do
        [ "$variable" = ORT_GPU_GENERATION ] || continue
        value=${value#\"}
        [ "${value%\"}" -ef . ] || return 0
    done <systemd.env
    return 1
}

# changed_files STACK: compares the working folder's files with its `watch`, which has the size,
# time and path of each. Only the lines that differ are printed: the old after "<", the new after ">".
changed_files() {
    [ -s watch ] || { section no-file-list "$1" && return; }
    # shellcheck disable=SC2046 # split at line ends alone
    now=$(set -f && IFS=$NL && stat -L -c '%s %Y %n' -- $(cut -d' ' -f3- watch))
    [ "$now" = "$(cat watch)" ] && return
    section changed "$1"
    printf '%s\n' "$now" | grep -vxFf - watch | sed 's/^/< /'
    printf '%s\n' "$now" | grep -vxFf watch | sed 's/^/> /'
}

# stack FOLDER: its links and marker files, its records, and the state of its current generation.
stack() {
    name=${1##*/}
    section stack "$name"
    cd "$1" || return
    for file in current previous held switched generations/*.unfinished; do
        [ -f "$1/$file" ] && echo "$file"
        [ -L "$1/$file" ] && echo "$file" && cd -P "$1/$file" && printf '%s %s\n' "$file" "${PWD##*/}"
    done
    for file in "$1"/generations/*/watch; do
        [ -e "$file" ] && [ ! -e "${file%/*}.unfinished" ] && echo finished
    done
    show "held $name" "$1/held"
    show "origin $name" "$1/origin.json"
    show "hooks $name" "$1/hooks"
    show "watch $name" "$1/watch.json" && watching=yes
    # During a switch, `switched` may name any generation as the previous one.
    if show "switched $name" "$1/switched" || [ -n "${ALL-}" ]; then
        for file in "$1"/generations/*; do [ -d "$file" ] && manifests "$name/${file##*/}" "$file"; done
    fi
    [ -d "$1/previous" ] && manifests "$name/previous" "$1/previous"
    cd -P "$1/current" || return
    manifests "$name/current" .
    show "verdict $name" verdict.json cat
    [ -x bin/ort-verify ] && show "checks $name" checks.json
    section distributions "$name"
    for file in lib/python3*/site-packages/*.dist-info; do echo "${file##*/}"; done
    for file in lib/python3*/site-packages/*.dist-info; do
        # shellcheck disable=SC3013 # every shell has -nt
        [ "$file/RECORD" -nt manifest.json ] && show "record $name/${file##*/}" "$file/RECORD" cat
    done
    moved && section moved "$name"
    changed_files "$name"
}

# The timers of ort_watch. A user's own timers count only if systemd keeps them running after logout.
timers() {
    section enabled-timers
    for file in /etc/systemd/system/timers.target.wants/ort-verify-* \
        "$HOME"/.config/systemd/user/timers.target.wants/ort-verify-*; do
        [ -e "$file" ] && echo "${file##*/}"
    done
    section timers
    set -- list-units --state=active --plain --no-legend --full 'ort-verify-*.timer'
    limited "$TIMEOUT" systemctl "$@"
    [ "$uid" != 0 ] && [ -e "/var/lib/systemd/linger/$(id -un)" ] &&
        limited "$TIMEOUT" env "XDG_RUNTIME_DIR=/run/user/$uid" systemctl --user "$@"
}

# mounts FOLDER: its real path, then the lines of mountinfo for it and for the folders above it.
# A container's host may have thousands of others. Lines with an escape, such as \040, are all kept.
mounts() {
    section mounts
    cd -P "$1" || return
    pwd
    grep -E '^([^ ]+ ){4}/ ' /proc/self/mountinfo
    up=$PWD
    set -- -e "\\"
    while [ -n "${up#/}" ]; do
        set -- "$@" -e " $up "
        up=${up%/*}
    done
    grep -F "$@" /proc/self/mountinfo
    cd /
}

# The stacks' running processes. The host's Python lists them, or else that of a stack.
processes() {
    set -- "$prefix"/*/generations
    [ -d "$1" ] || return
    for file in /usr/bin/python3 /usr/libexec/platform-python "$prefix"/*/current/bin/.python; do
        if [ ! -x "$file" ] || [ -n "$(unsafe "$file")" ]; then continue; fi
        answer=$(printf '%s\n' "$MODULES" |
            limited "$((TIMEOUT + 4))" env LC_ALL=C.UTF-8 "$file" -I -S -B -c "$LISTER" "$prefix") || return
        answer=${answer##*"$NL"}
        case $answer in '{'* | null) section processes && printf '%s\n' "$answer" && return ;; esac
    done
}

stacks() {
    own=$HOME/.local/share/ort-gpu
    if [ -n "$PREFIX" ]; then
        expand_home "$PREFIX"
    elif [ "$uid" = 0 ]; then
        path=/opt/ort-gpu
        set -- "$own"
        [ -n "${SUDO_USER-}" ] && set -- "$@" "$(getent passwd "$SUDO_USER" | cut -d: -f6)/.local/share/ort-gpu"
    else
        path=$own
        set -- /opt/ort-gpu
    fi
    prefix=$path
    section elsewhere
    for other; do
        for file in "$other"/*/current; do [ -e "$file" ] && printf '%s\n' "${file%/*}"; done
    done
    section prefix
    printf '%s\n' "$prefix"
    while [ ! -e "$path/." ] && [ -n "$path" ]; do path=${path%/*}; done
    [ -w "$path/" ] && section writable
    section machine
    read -r machine </proc/sys/kernel/hostname
    read -r line </etc/machine-id || line=
    printf '%s %s\n' "$machine" "${line:--}"
    show claim "$prefix/.ort-gpu/owner"
    mounts "$path/"
    [ -d "$prefix/.ort-gpu" ] && section used
    for file in "$prefix"/.ort-gpu/attempts/*.json; do show "attempt ${file##*/}" "$file" cat; done
    [ -n "${HISTORY-}" ] && for file in "$prefix"/.ort-gpu/history/*.jsonl; do
        show "history ${file##*/}" "$file" cat
    done
    section free
    stat -f -c '%a %S' "$path/"
    enforcing=
    read -r enforcing </sys/fs/selinux/enforce
    if [ "$enforcing" = 1 ]; then
        section selinux
        stat -L -c %C "$path/"
    fi
    section unsafe
    unsafe "$prefix"
    section shipped
    for file in "$prefix"/.ort-gpu/files/*/*; do [ -f "$file" ] && file=${file%/*} && echo "${file##*/}"; done
    section models
    for file in "$prefix"/.ort-gpu/files/*/*; do
        case ${file##*/} in model.onnx | weights | inputs.npz) file=${file%/*} && echo "${file##*/}" ;; esac
    done
    section unpacked
    for file in "$prefix"/.ort-gpu/unpacked/*; do [ -f "$file" ] && echo "${file##*/}"; done
    section standalone
    for file in "$prefix"/.ort-gpu/python/*/bin/python3; do
        [ -x "$file" ] && [ -s "$file" ] && printf '%s\n' "$file"
    done
    watching=
    for folder in "$prefix"/*; do
        [ -d "$folder/generations" ] && stack "$folder"
    done
    [ -n "$watching" ] && [ -d /run/systemd/system ] && timers
}

# Base64, because a host's files are not always UTF-8.
{
    identity
    jetson
    gpus
    loader
    libraries
    pythons
    [ -n "$BUILDING" ] && build_tools
    stacks
    [ -n "${LISTER-}" ] && processes
    section end
} </dev/null 2>/dev/null | base64
