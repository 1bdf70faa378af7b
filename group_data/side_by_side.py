ssh_user = "ubuntu"
_sudo = True

ort_cuda_source = "wheels"
ort_stacks = {
    "legacy": {"ort_version": "1.18.1"},
    "stable": {"ort_version": "1.26"},
    "next": {"ort_cuda": "13"},
}
