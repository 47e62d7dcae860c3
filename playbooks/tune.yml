---
- name: Stop the service, measure the links between its GPUs, and deploy with the winner
  ansible.builtin.import_playbook: site.yml
  vars:
    link_tuning_mode: always
