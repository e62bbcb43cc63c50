# Installs nfsprep, writes its configuration, applies it, and has it applied at every boot. It supports --check.
#
#   ansible-playbook -i INVENTORY ansible.yaml -e nfsprep_package=dist/nfsprep_0.2.0-1_amd64.deb
- name: Get the nodes ready for NFS
  hosts: all
  become: true
  gather_facts: false
  vars:
    # Set your own in the inventory. A .rpm does as well as a .deb.
    configuration: "{{ nfsprep_configuration | default('jobs = [\"client\"]') | trim }}\n"
    copy_of_package: "/var/cache/nfsprep{{ (nfsprep_package | splitext)[1] }}"
    # In check mode a new package has not been copied, so nothing can be asked of it.
    is_only_planned: "{{ ansible_check_mode and package is changed }}"
  tasks:
    - name: Copy the package
      ansible.builtin.copy: {src: "{{ nfsprep_package }}", dest: "{{ copy_of_package }}", mode: "0644"}
      register: package

    - name: Install the .deb
      ansible.builtin.apt: {deb: "{{ copy_of_package }}", allow_downgrade: true}
      when: copy_of_package is search('deb$') and not is_only_planned

    - name: Install the .rpm
      ansible.builtin.dnf: {name: "{{ copy_of_package }}", allow_downgrade: true, disable_gpg_check: true}
      when: copy_of_package is search('rpm$') and not is_only_planned

    - name: Write the configuration
      ansible.builtin.copy: {content: "{{ configuration }}", dest: /etc/nfsprep/config.toml, mode: "0644"}

    # The configuration is piped in, since check mode has not written it.
    - name: Apply it
      ansible.builtin.command:
        argv: "{{ ['/usr/bin/nfsprep', 'apply', '--config=/dev/stdin', '--output=json'] + ['--dry-run'] * ansible_check_mode }}"
        stdin: "{{ configuration }}"
      register: run
      check_mode: false
      changed_when: run.rc == 0 and (run.stdout | from_json).status in ['changed', 'would-change']
      when: not is_only_planned

    - name: Apply it at every boot
      ansible.builtin.systemd: {name: nfsprep.service, enabled: true}
      when: not is_only_planned
