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
        secrets: "{{ lookup('glmserve.deploy.secrets', 'vllm_service_environment') }}"
      register: _preflight_gpus

    - name: Note the GPUs' memory
      ansible.builtin.set_fact:
        preflight_gpu_bytes: "{{ _preflight_gpus.gpu_bytes }}"
