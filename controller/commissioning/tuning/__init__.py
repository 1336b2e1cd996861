"""`hallservo tune`: identifies the stage, designs its gains and writes them."""
