---
- name: Check the settings and the profile
  glmserve.deploy.decide:
  register: _spec_decision

- name: Hand the Spec to the other roles
  ansible.builtin.set_fact:
    glmserve_spec: "{{ _spec_decision.spec }}" # noqa: var-naming[no-role-prefix]

- name: Require a group's hosts to agree
  ansible.builtin.assert:
    that: >-
      glmserve_spec.layout.members | map(attribute='name') | map('extract', hostvars, 'glmserve_spec')
      | list | glmserve.deploy.agree_as_a_group
    quiet: true
  when: glmserve_spec.layout.leads
