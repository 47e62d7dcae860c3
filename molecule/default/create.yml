---
- name: Boot the container
  hosts: localhost
  gather_facts: false
  tasks:
    - name: Run the test bed
      ansible.builtin.command:
        argv: ["{{ ansible_playbook_python }}", -m, testbed, create, molecule, --converted, glm-5.3]
        chdir: "{{ playbook_dir }}/../.."
      changed_when: true
