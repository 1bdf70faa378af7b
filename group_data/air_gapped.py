_sudo = True

ort_cuda_source = "wheels"
ort_bundle = "bundle"
