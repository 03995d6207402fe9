from tests.servers import wait_for


def thousand_runs(steps):
    return {
        "workload": {"function": "rosenbrock", "steps": steps, "grad_tol": 0},
        "optimizers": [{"name": "sgd", "lr": [1e-8 * each for each in range(1, 1001)]}],
    }


def test_a_newcomer_takes_the_next_slice_and_then_half_of_the_time(rig):
    rig.only_worker(slice_seconds=0.3, max_stack_width=1)

    def submit(user, document):
        with rig.deployment.http(rig.deployment.token(user)) as http:
            return http.post("/v1/jobs", json=document).raise_for_status().json()

    def seconds(job):
        return rig.get(f"/jobs/{job['id']}")["device_seconds"]

    marathon = submit("first", thousand_runs(steps=10**7))
    rig.wait_until(marathon, lambda run: run.saved_steps > 0)
    # Its runs take a fraction of a slice, so merely taking turns would not be fair.
    newcomer = submit("second", thousand_runs(steps=400))
    ((latest_slice,),) = rig.sql("SELECT last_value FROM leases_id_seq")
    rig.wait_until(newcomer, lambda run: run.saved_steps > 0)
    ((first_slice,),) = rig.sql(
        "SELECT min(fence) FROM chunks JOIN links USING (run_id) WHERE job_id = %s", newcomer["id"]
    )
    between = "SELECT DISTINCT fence FROM chunks WHERE %s < fence AND fence < %s"
    assert rig.sql(between, latest_slice, first_slice) == []

    def are_even_beyond(mark):
        less, more = sorted(map(seconds, (marathon, newcomer)))
        return mark < less and more < 1.1 * less

    start = seconds(marathon)
    for mark in (start + 1, start + 2):
        wait_for(lambda mark=mark: are_even_beyond(mark), every=0.2)
