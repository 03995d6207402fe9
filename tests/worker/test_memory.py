from tests.processes import memory_bytes
from tests.servers import finished, wait_for
from tests.worker.cluster import trainers_of


def test_an_idle_trainer_gives_back_the_memory_of_its_last_model(rig):
    worker = rig.only_worker()
    model = {"name": "mlp", "hidden": [4096, 8192]}  # 128 MiB, and thrice that for Adam to step it
    workload = {"model": model, "dataset": "digits", "steps": 1, "batch_size": 4}

    job = rig.submit({"workload": workload, "optimizers": ["adam"], "seeds": 1})

    assert finished(rig.http, job)["state"] == "succeeded"
    trainer = max(trainers_of(worker), key=memory_bytes)
    assert wait_for(
        lambda: memory_bytes(trainer, "VmRSS") >> 20 < (memory_bytes(trainer) >> 20) - 384, 10
    )
