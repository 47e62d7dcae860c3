---
- name: Cut over to the previous release
  glmserve.deploy.cut_over:
    release: previous
  when: lookup('glmserve.deploy.group').rank == 0
