- hosts: lanyard
  become: true
  gather_facts: false
  vars:
    ansible_pipelining: true
    ansible_python_interpreter: /usr/bin/python3
  tasks:
    - name: Copy a file as root
      ansible.builtin.copy:
        content: "{{ text }}"
        dest: /run/played
        mode: "0600"
    - name: Keep Ansible's files while the login's last sshd session ends
      ansible.builtin.script:
        cmd: logout.sh
        executable: /bin/sh
      when: logout is defined
