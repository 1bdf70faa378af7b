"""The controller's side of changes outside the prefix: packages, the loader and the driver.

`plan` and `driver` decide on them, and `apply` has the host make them with the code in
`onhost/system/`. `managers` holds what differs between package managers.
"""
