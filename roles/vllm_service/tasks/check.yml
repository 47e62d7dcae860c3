---
- name: Refuse a second deployment
  glmserve.deploy.status:
    require_idle: true
    follower: "{{ glmserve_spec.layout.follows }}"
