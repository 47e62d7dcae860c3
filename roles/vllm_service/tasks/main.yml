---
- name: Stage, cut over and prove
  glmserve.deploy.cut_over:
    release: "{{ vllm_service_release.release }}"
    restart: "{{ vllm_service_release.stale }}"
  when:
    - vllm_service_release.release is truthy
    - vllm_service_release.stale or not vllm_service_release.settled

- name: Say where it serves
  ansible.builtin.debug:
    msg: >-
      Release {{ vllm_service_release.release }} serves {{ vllm_service_release.served_name }} at {{ gateway_url }}.
      {{ 'The key is in /etc/glmserve/api_key on the host.' if glmserve_spec.gateway.generates_key
         else 'Use a key from gateway_api_keys.' }}
  when: not ansible_check_mode
