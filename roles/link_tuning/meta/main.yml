---
galaxy_info:
  author: The glmserve project
  description: Find the fastest correct settings for the links between the GPUs
  license: Apache-2.0
  min_ansible_version: "2.19"
