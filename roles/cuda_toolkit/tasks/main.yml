---
- name: Provide the toolkits
  when: glmserve_spec.layout.gpus > 0
  block:
    - name: Work out which toolkits are missing
      glmserve.deploy.nvidia_plan:
        spec: "{{ glmserve_spec }}"
        part: toolkits
      register: _cuda_toolkit_needs

    - name: Install the toolkits
      ansible.builtin.include_tasks: install.yml
      when: _cuda_toolkit_needs.plan.packages | length > 0

    - name: Choose the service's toolkit
      ansible.builtin.set_fact:
        cuda_toolkit_home: "{{ _cuda_toolkit_needs.plan.home }}"
