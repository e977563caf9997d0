from agentreach.cli import main

main()
