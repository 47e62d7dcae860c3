---
- name: Say what would be installed
  ansible.builtin.debug:
    msg: "{{ _cuda_toolkit_needs.plan.packages }}"
  changed_when: true
  when: ansible_check_mode

- name: Install from NVIDIA's repository
  when: not ansible_check_mode
  block:
    - name: Install the toolkits' packages
      glmserve.deploy.nvidia_packages:
        transactions: ["{{ _cuda_toolkit_needs.plan.packages }}"]
        secrets: "{{ lookup('glmserve.deploy.secrets', 'nvidia_driver_repository', 'glmserve_download_environment') }}"
  rescue:
    - name: Explain the failure
      ansible.builtin.fail:
        msg: >-
          CUDA could not be installed: {{ ansible_failed_result.msg }}.
          NVIDIA does not build every toolkit for every system; set cuda_toolkit_versions to ones that
          `apt-cache search '^cuda-toolkit-[0-9]'` lists.
