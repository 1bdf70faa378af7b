ssh_user = "ec2-user"
_sudo = True

ort_build = True
