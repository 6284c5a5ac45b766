# Each of the modules that a simulated Linux host answers in its own way.
- hosts: all
  tasks:
    - template: {src: app.j2, dest: /etc/app/app.conf, mode: "0600"}
      become: true
    - stat: {path: /etc/app/app.conf}
      register: status
    - fetch: {src: /etc/app/app.conf, dest: fetched, flat: true}
    - slurp: {src: /etc/app/app.conf}
      register: slurped
    - shell: echo 'it is' "\ü"; exit 3
      register: scripted
      failed_when: scripted.rc != 3
      become: true
      become_user: app
      vars: {ansible_become_password: secret}
    - script: {cmd: hello.sh there, creates: /opt/hello}
      register: greeting
    - command: uname -s
      async: 60
      poll: 1
      register: kernel
    - package: {name: nginx}
      register: installed
    - service: {name: nginx, state: restarted}
      register: restarted
    - reboot: {reboot_timeout: 60}
    - assert:
        that:
          - status.stat.mode == '0600' and status.stat.size == 6
          - slurped.content | b64decode == 'Debian'
          - scripted.stdout_lines == ['a', 'b'] and scripted.stderr == 'c'
          - greeting.stdout | trim == 'hello'
          - kernel.stdout == 'Linux'
          - installed is changed and restarted is changed
