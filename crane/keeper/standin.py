from crane.supervisor.fallback import main

main()
