---
- name: Check the inventory
  hosts: localhost
  gather_facts: false
  tasks:
    - name: Require a host in the group gpu
      ansible.builtin.assert:
        that: groups.gpu | default([]) | length > 0
        quiet: true
        fail_msg: |-
          The inventory has no host in the group `gpu`. Add yours to inventory/hosts.yml, or to the file that you pass with -i:
          gpu:
            hosts:
              gpu1.example.com:
                ansible_user: ubuntu
          If it is there, Ansible could not read the file, and a warning above says why.
      tags: [always]
