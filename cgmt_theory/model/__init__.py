"""What is studied: the population, the rows of a block, and the objective."""
