"""Builds ONNX Runtime from source, where no published wheel fits. This is the controller's side.

`releases` reads what each release needs. While planning, `candidates` lists the builds that a host
could make, and `packages` what it must install first. While deploying, `share` picks one host of
each kind, and `builder` has it compile from what `inputs` fetches. `cache` keeps the wheel. Hosts
run the code in `onhost/build/`.
"""
