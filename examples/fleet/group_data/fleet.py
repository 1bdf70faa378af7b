_sudo = True

ort_requirements = "../embedder"
ort_files = {"model": "../embedder/model"}
ort_check = "embedder-selftest"
ort_service = "embedder"
ort_health = "curl -fs localhost:8000/health"
