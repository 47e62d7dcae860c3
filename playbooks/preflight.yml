---
- name: Check the inventory
  ansible.builtin.import_playbook: inventory_check.yml

- name: Decide each host's deployment, before any connection
  hosts: gpu
  gather_facts: false
  any_errors_fatal: true
  tasks:
    - name: Make the Spec
      ansible.builtin.import_role:
        name: glmserve.deploy.spec

- name: Check the hosts, and change nothing
  hosts: gpu
  become: true
  gather_facts: false
  vars:
    ansible_pipelining: true
  tasks:
    - name: Check the host
      ansible.builtin.import_role:
        name: glmserve.deploy.preflight
