---
- name: Check the settings
  glmserve.deploy.decide:
    settings:
      - benchmark_contexts
      - benchmark_concurrencies
      - benchmark_output_tokens
      - benchmark_requests_per_client
      - benchmark_kernels
      - benchmark_folder
  register: _benchmark_checked

- name: Measure each prompt length at each concurrency
  glmserve.deploy.load_test:
    context: "{{ item[0] }}"
    concurrency: "{{ item[1] }}"
    output_tokens: "{{ _benchmark_checked.settings.benchmark_output_tokens }}"
    requests_per_client: "{{ _benchmark_checked.settings.benchmark_requests_per_client }}"
  loop: "{{ _benchmark_checked.settings.benchmark_contexts | product(_benchmark_checked.settings.benchmark_concurrencies) }}"
  loop_control:
    label: "{{ item[0] }} tokens, {{ item[1] }} at once"
  register: _benchmark_points

- name: Time the kernels, with the service stopped
  glmserve.deploy.cut_over:
    time_kernels: true
  when: _benchmark_checked.settings.benchmark_kernels
  register: _benchmark_pause

- name: Bring back the results
  delegate_to: localhost
  become: false
  vars:
    _benchmark_runs: "{{ _benchmark_points.results[-1].runs }}"
    _benchmark_links: "{{ _benchmark_points.results[-1].links }}"
    _benchmark_kernels: "{{ _benchmark_pause.deployment.kernels | default(none) }}"
    _benchmark_folder: "{{ [lookup('ansible.builtin.env', 'PWD'), _benchmark_checked.settings.benchmark_folder | expanduser] | path_join }}"
  block:
    - name: Create the folder
      ansible.builtin.file:
        path: "{{ _benchmark_folder }}"
        state: directory
        mode: u+rwx

    - name: Write the JSON
      ansible.builtin.copy:
        content: "{{ {'runs': _benchmark_runs, 'links': _benchmark_links, 'kernels': _benchmark_kernels} | to_nice_json }}\n"
        dest: "{{ _benchmark_folder }}/{{ inventory_hostname }}.json"
        mode: "0644"

    - name: Write the page
      ansible.builtin.template:
        src: report.html.j2
        dest: "{{ _benchmark_folder }}/{{ inventory_hostname }}.html"
        mode: "0644"

    - name: Say where the page is
      ansible.builtin.debug:
        msg: Open {{ _benchmark_folder }}/{{ inventory_hostname }}.html

- name: Report a kernel benchmark that broke off
  ansible.builtin.fail:
    msg: |-
      The service is back, but the kernel benchmark broke off:
      {{ _benchmark_pause.deployment.kernels.report }}
  when: not _benchmark_pause.deployment.kernels.completed | default(true)
