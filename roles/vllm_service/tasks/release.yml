---
- name: Prepare the release
  vars:
    _vllm_service_followers: >-
      {{ glmserve_spec.layout.members[1:] | map(attribute='name') | map('extract', hostvars, 'vllm_service_release')
         if glmserve_spec.layout.leads else [] }}
    _vllm_service_agent_units: >-
      {{ ['glmserve-watchdog.service']
         + (['glmserve-follower.socket', 'glmserve-follower@.service'] if glmserve_spec.layout.follows else []) }}
    _vllm_service_parts: >-
      {{ glmserve_spec | glmserve.deploy.release_parts(
           model=model_store_model,
           python_env=python_env_path,
           plugin=sparse_backend_path,
           cuda_home=cuda_toolkit_home,
           build_jobs=preflight_service_build_jobs,
           group_interface=preflight_group_interface,
           visible_devices=preflight_visible_devices,
           link_settings=link_tuning_environment,
           follower_reports=_vllm_service_followers) }}
  block:
    - name: Write the release
      glmserve.deploy.release:
        spec: "{{ glmserve_spec }}"
        parts: "{{ _vllm_service_parts }}"
        unit: "{{ lookup('ansible.builtin.template', 'vllm.service.j2') }}"
        agent_units: >-
          {{ dict(_vllm_service_agent_units
                  | zip(query('ansible.builtin.template', *_vllm_service_agent_units | map('regex_replace', '$', '.j2')))) }}
        secrets: "{{ lookup('glmserve.deploy.secrets', 'vllm_service_environment') }}"
      register: _vllm_service_written

    - name: Describe the release to the cut-over, and to a group's leader
      ansible.builtin.set_fact:
        vllm_service_release:
          release: "{{ _vllm_service_written.id }}"
          settled: "{{ _vllm_service_written.settled }}"
          stale: "{{ _vllm_service_written.stale or _vllm_service_followers | map(attribute='stale') is any }}"
          shared: "{{ _vllm_service_parts.shared | default({}) }}"
          served_name: "{{ _vllm_service_parts.served_name | default('') }}"
