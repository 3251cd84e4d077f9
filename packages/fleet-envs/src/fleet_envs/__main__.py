from fleet_envs._cli import main

main()
