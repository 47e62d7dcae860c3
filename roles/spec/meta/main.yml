---
galaxy_info:
  author: The glmserve project
  description: Decide a deployment once, before any connection
  license: Apache-2.0
  min_ansible_version: "2.19"
