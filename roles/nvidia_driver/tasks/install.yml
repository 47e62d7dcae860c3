---
- name: Say what would be installed
  ansible.builtin.debug:
    msg: "{{ _nvidia_driver_needs.plan.headers + _nvidia_driver_needs.plan.packages }}"
  changed_when: true
  when: ansible_check_mode

- name: Install from NVIDIA's repository
  when: not ansible_check_mode
  block:
    - name: Install the kernel's headers, the pin of the version and the driver
      glmserve.deploy.nvidia_packages:
        transactions:
          - "{{ _nvidia_driver_needs.plan.headers }}"
          # Alone, because apt reads its pins before it plans a transaction.
          - "{{ [_nvidia_driver_needs.plan.pin] | select }}"
          - "{{ _nvidia_driver_needs.plan.packages }}"
        secrets: "{{ lookup('glmserve.deploy.secrets', 'nvidia_driver_repository', 'glmserve_download_environment') }}"
  rescue:
    - name: Explain a failed build
      ansible.builtin.fail:
        msg: |-
          Driver {{ _nvidia_driver_needs.plan.version }} does not compile for this kernel, so the host has no module on disk.
          {{ ansible_failed_result.msg }}
          Set nvidia_driver_version to a newer branch that `apt-cache search nvidia-driver-pinning` lists, and run again.
      when: ansible_failed_result.build_failed is defined

    - name: Explain the failure
      ansible.builtin.fail:
        msg: >-
          Driver {{ _nvidia_driver_needs.plan.version }} could not be installed:
          {{ ansible_failed_result.msg }}.
          If the kernel's headers are not offered, upgrade the kernel and reboot. If the version is not,
          choose one that `apt-cache search nvidia-driver-pinning` lists, as nvidia_driver_version or,
          for a container, on the machine that runs it.
