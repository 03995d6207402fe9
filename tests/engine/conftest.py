from optbench.engine.environment import make_products_repeatable

# MKL reads the setting at its first product, so it cannot wait for a fixture.
make_products_repeatable()
