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
      tags: [always]

- name: Prepare the hosts of groups, all at once
  hosts: gpu
  become: true
  gather_facts: false
  any_errors_fatal: true
  vars:
    ansible_pipelining: true
  tasks:
    - name: Leave out hosts that serve alone
      ansible.builtin.meta: end_host
      when: glmserve_spec.layout.members | length == 0
      tags: [always]
    - name: Prepare the host
      ansible.builtin.import_tasks: tasks/prepare.yml
    - name: Write a follower's release
      ansible.builtin.import_role:
        name: glmserve.deploy.vllm_service
        tasks_from: release
      when: glmserve_spec.layout.follows
      tags: [vllm_service]

- name: Deploy, one host or group at a time
  hosts: gpu
  become: true
  gather_facts: false
  serial: 1
  any_errors_fatal: true
  vars:
    ansible_pipelining: true
  tasks:
    - name: Leave a group's cut-over to its leader
      ansible.builtin.meta: end_host
      when: glmserve_spec.layout.follows
      tags: [always]
    - name: Prepare the host
      ansible.builtin.import_tasks: tasks/prepare.yml
      when: not glmserve_spec.layout.leads
    - name: Write the release
      ansible.builtin.import_role:
        name: glmserve.deploy.vllm_service
        tasks_from: release
      tags: [gateway, vllm_service]
    - name: Set up the gateway
      ansible.builtin.import_role:
        name: glmserve.deploy.gateway
      tags: [gateway, vllm_service]
    - name: Put the release to work
      ansible.builtin.import_role:
        name: glmserve.deploy.vllm_service
      tags: [vllm_service]
