---
- name: Try the GPUs
  when: glmserve_spec.layout.gpus > 0 and not ansible_check_mode
  block:
    - name: Check the driver and run the GPU probes
      glmserve.deploy.preflight:
        spec: "{{ glmserve_spec }}"
        stage: gpu
        python: "{{ python_env_path }}/bin/python"
        script: "{{ lookup('ansible.builtin.file', 'gpu_probe.py') }}"
        environment: "{{ glmserve_spec | glmserve.deploy.service_environment(python_env=python_env_path) }}"
        secrets: "{{ lookup('glmserve.deploy.secrets', 'vllm_service_environment') }}"
      register: _preflight_gpus

    - name: Describe the GPUs to later roles
      ansible.builtin.set_fact:
        preflight_gpu_bytes: "{{ _preflight_gpus.gpu_bytes }}"
        preflight_visible_devices: "{{ _preflight_gpus.visible_devices }}"
