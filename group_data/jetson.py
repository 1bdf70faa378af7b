ssh_user = "nvidia"
_sudo = True

ort_system_site_packages = True  # JetPack's cv2 and tensorrt
