# The job of deploys/ort_gpu.py, as a careful Ansible user would write it for one kind of host.
# It is told the versions that this tool has to work out, and looks for no drift in the stack.
- name: ONNX Runtime with CUDA
  hosts: all
  gather_subset: ["!all"]
  vars:
    stack: /opt/app
    keyring: /usr/share/keyrings/cuda.asc
    repository: >-
      {{ repository_url }}/{{ ansible_facts.distribution | lower
      }}{{ ansible_facts.distribution_major_version }}/{{ ansible_facts.architecture }}
  tasks:
    - name: Ask for the driver and the GPUs
      ansible.builtin.shell: nvidia-smi --query-gpu=driver_version,compute_cap --format=csv
      changed_when: false
      failed_when: false

    - name: Trust NVIDIA's key
      ansible.builtin.get_url:
        url: "{{ repository }}/{{ key_file }}"
        dest: "{{ keyring }}"
        checksum: "sha256:{{ key_sha256 }}"
        mode: "0644"

    - name: Add NVIDIA's repository
      ansible.builtin.apt_repository:
        repo: "deb [signed-by={{ keyring }}] {{ repository }}/ /"
        filename: cuda

    - name: Install CUDA's libraries
      ansible.builtin.apt:
        name: "{{ packages }}"
        install_recommends: false

    - name: Keep the toolkit out of the loader's cache
      ansible.builtin.file:
        path: "/etc/ld.so.conf.d/{{ item }}"
        state: absent
      loop: "{{ loader_files }}"
      notify: Renew the loader's cache

    - name: Install ONNX Runtime and cuDNN
      ansible.builtin.pip:
        name: "{{ wheels }}"
        virtualenv: "{{ stack }}"
        virtualenv_command: python3 -m venv
        extra_args: --no-deps --disable-pip-version-check --index-url {{ index_url }}

    - name: Write env.sh
      ansible.builtin.copy:
        dest: "{{ stack }}/env.sh"
        content: "export LD_LIBRARY_PATH={{ libraries }}\n"
        mode: "0644"

    - name: Write systemd.env
      ansible.builtin.copy:
        dest: "{{ stack }}/systemd.env"
        content: "LD_LIBRARY_PATH={{ libraries }}\n"
        mode: "0644"

    - name: Run this tool's verification
      tags: check
      ansible.builtin.shell:
        cmd: "{{ check_command }}"
        stdin: "{{ check_input }}"
      environment:
        LD_LIBRARY_PATH: "{{ libraries }}"
      register: check
      changed_when: false
      failed_when: '''"status": "staged"'' not in check.stdout'

  handlers:
    - name: Renew the loader's cache
      ansible.builtin.command: ldconfig
