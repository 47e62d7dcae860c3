---
- name: Provide the driver
  when: glmserve_spec.layout.gpus > 0
  block:
    - name: Work out what the driver needs
      glmserve.deploy.nvidia_plan:
        spec: "{{ glmserve_spec }}"
        part: driver
      register: _nvidia_driver_needs

    - name: Configure upgrades and kernel modules
      ansible.builtin.include_tasks: configure.yml
      when: _nvidia_driver_needs.plan.files | length > 0

    - name: Install the driver
      ansible.builtin.include_tasks: install.yml
      when: (_nvidia_driver_needs.plan.packages + _nvidia_driver_needs.plan.headers) | length > 0

    - name: Add nvidia-smi to the host's own driver
      glmserve.deploy.nvidia_packages:
        transactions: ["{{ _nvidia_driver_needs.plan.utilities }}"]
        add_repository: false
        secrets: "{{ lookup('glmserve.deploy.secrets', 'glmserve_download_environment') }}"
      when: _nvidia_driver_needs.plan.utilities | length > 0

    - name: Start the driver
      ansible.builtin.include_tasks: start.yml
      when:
        - not ansible_check_mode
        - _nvidia_driver_needs.plan.reboot_reason is truthy
          or (_nvidia_driver_needs.plan.modules + _nvidia_driver_needs.plan.services) | length > 0
