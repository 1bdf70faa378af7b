"""The account and the systemd units of the application: `ort_user` and `ort_service`."""
