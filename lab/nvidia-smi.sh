#!/bin/sh
# A stand-in nvidia-smi for lab hosts. It answers from the files that gpu.py writes.
state=/var/lib/lab/gpu
read -r driver cuda failure <"$state/driver"
echo "$*" 2>/dev/null >>"$state/calls"

case $failure in
hang) exec sleep 3600 ;;
not-loaded)
    echo "NVIDIA-SMI has failed because it couldn't communicate with the NVIDIA driver." \
        "Make sure that the latest NVIDIA driver is installed and running."
    exit 9
    ;;
mismatch)
    echo "Failed to initialize NVML: Driver/library version mismatch"
    echo "NVML library version: ${driver%.*}"
    exit 18
    ;;
no-library)
    echo "NVIDIA-SMI couldn't find libnvidia-ml.so library in your system."
    exit 12
    ;;
no-devices)
    echo "No devices were found"
    exit 6
    ;;
esac

query='' format='' only='' list=''
while [ $# -gt 0 ]; do
    case $1 in
    --query-gpu=*) query=${1#*=} ;;
    --query-compute-apps=*) exit 0 ;;
    --format=*) format=${1#*=} ;;
    --id=*) only=${1#*=} ;;
    -i) only=$2 && shift ;;
    -L | --list-gpus) list=1 ;;
    --version)
        printf '%-20s: %s\n' 'NVIDIA-SMI version' "$driver" 'DRIVER version' "$driver" \
            'CUDA Version' "$cuda"
        exit 0
        ;;
    *)
        echo "The lab's nvidia-smi does not know the option $1"
        exit 2
        ;;
    esac
    shift
done
[ -n "$query$list" ] || echo "| NVIDIA-SMI $driver    Driver Version: $driver    CUDA Version: $cuda |"

exec awk -F '\t' -v query="$query" -v format="$format" -v only="$only" -v list="$list" '
function get(field) { return $column[field] }
NR == 1 {
    for (i = 1; i <= NF; i++) column[$i] = i
    count = split(query, fields, ",")
    for (i = 1; i <= count; i++) {
        if (!(fields[i] in column)) {
            printf "Field \"%s\" is not a valid field to query.\n", fields[i]
            status = 2
            exit
        }
        header = header (i > 1 ? ", " : "") fields[i] (fields[i] ~ /^memory/ ? " [MiB]" : "")
    }
    if (count && format !~ /noheader/) print header
    next
}
only != "" && only != get("index") && only != get("uuid") && only != get("pci.bus_id") { next }
{ seen = 1 }
get("lost") {
    printf "Unable to determine the device handle for GPU%s: Unknown Error\n", \
        substr(get("pci.bus_id"), 5)
    status = 15
    next
}
list {
    printf "GPU %s: %s (UUID: %s)\n", get("index"), get("name"), get("uuid")
    if (get("mig.mode.current") == "Enabled")
        printf "  MIG 1g.10gb     Device  0: (UUID: MIG-%s)\n", substr(get("uuid"), 5)
    next
}
!count { printf "| %s  %s | %s |\n", get("index"), get("name"), get("pci.bus_id"); next }
{
    for (i = 1; i <= count; i++) {
        unit = (fields[i] ~ /^memory/ && format !~ /nounits/) ? " MiB" : ""
        printf "%s%s%s", get(fields[i]), unit, (i < count ? ", " : "\n")
    }
}
END {
    if (!seen && !status) { print "No devices were found"; status = 6 }
    exit status
}' "$state/table"
