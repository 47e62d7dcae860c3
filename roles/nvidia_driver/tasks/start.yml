---
- name: Rebuild the initramfs, which may hold nouveau or the old module
  ansible.builtin.command:
    cmd: update-initramfs -u
    removes: /usr/sbin/update-initramfs
  when: _nvidia_driver_needs.plan.reboot_reason is truthy or _nvidia_driver_needs.plan.rivals is truthy

- name: Unload nouveau, which holds no GPU
  ansible.builtin.command:
    argv: "{{ ['modprobe', '--remove'] + _nvidia_driver_needs.plan.rivals }}"
  when: _nvidia_driver_needs.plan.rivals is truthy
  changed_when: true
  failed_when: false # holding no GPU, it does no harm if it stays

- name: Reboot into the driver
  when: _nvidia_driver_needs.plan.reboot_reason is truthy
  block:
    - name: Stop for a reboot
      ansible.builtin.fail:
        msg: >-
          The driver is installed, and the host needs a reboot: {{ _nvidia_driver_needs.plan.reboot_reason }}.
          Reboot it and run again, or set nvidia_driver_reboot: true.
      when: not glmserve_spec.nvidia.reboot

    - name: Reboot
      ansible.builtin.reboot:
        reboot_timeout: "{{ glmserve_spec.nvidia.reboot_timeout }}"
        # A container keeps its host's boot id; the start time of process 1 changes everywhere.
        boot_time_command: cat /proc/sys/kernel/random/boot_id; cut -d" " -f22 /proc/1/stat

- name: Load the kernel modules
  ansible.builtin.command:
    argv: "{{ ['modprobe', '--all'] + _nvidia_driver_needs.plan.modules }}"
  when: _nvidia_driver_needs.plan.modules | length > 0
  register: _nvidia_driver_modprobe
  changed_when: true
  failed_when: false

- name: Stop if the modules do not load
  ansible.builtin.fail:
    msg: >-
      The driver is installed and does not load: {{ _nvidia_driver_modprobe.stderr | default('') }}.
      `dkms status` shows whether it was built for this kernel, and `dmesg | grep NVRM` why it
      refuses the GPUs. "Key was rejected" means Secure Boot: enrol DKMS's key with mokutil.
  when: _nvidia_driver_modprobe.rc | default(0) != 0

- name: Start the driver's services
  ansible.builtin.systemd_service:
    name: "{{ item }}"
    daemon_reload: true
    enabled: true
    state: started
  loop: "{{ _nvidia_driver_needs.plan.services }}"
