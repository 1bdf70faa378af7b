ssh_user = "ubuntu"
_sudo = True
