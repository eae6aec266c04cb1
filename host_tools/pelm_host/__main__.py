from pelm_host.cli import main

main()
