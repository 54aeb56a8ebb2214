"""Learn the dark and light squares of a 3 by 3 board, with MultiWorkerMirroredStrategy."""

import argparse
import hashlib
from pathlib import Path

import jobcube_launcher
import numpy as np
import tensorflow as tf

SIZE, BATCH = 1536, 384


def board() -> tf.data.Dataset:
    points = np.random.default_rng(0).uniform(0, 3, (SIZE, 2)).astype("float32")
    colours = np.floor(points).sum(axis=1).astype("int32") % 2
    return tf.data.Dataset.from_tensor_slices((points - 1.5, colours)).batch(BATCH)


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--epochs", type=int, default=30)
    epochs = parser.parse_args().epochs
    task = jobcube_launcher.task()

    strategy = tf.distribute.MultiWorkerMirroredStrategy()  # Reads TF_CONFIG.
    tf.keras.utils.set_random_seed(0)
    with strategy.scope():
        hidden = [tf.keras.layers.Dense(64, activation="relu") for _ in range(2)]
        model = tf.keras.Sequential([tf.keras.Input((2,)), *hidden, tf.keras.layers.Dense(2)])
        optimizer = tf.keras.optimizers.Adam(0.02)
        optimizer.build(model.trainable_variables)
    batches = strategy.experimental_distribute_dataset(board())

    # Keras 3's `fit` fails under this strategy, so the loop is written out.
    def learn(points: tf.Tensor, colours: tf.Tensor) -> tf.Tensor:
        with tf.GradientTape() as tape:
            errors = tf.nn.sparse_softmax_cross_entropy_with_logits(colours, model(points))
            loss = tf.nn.compute_average_loss(errors, global_batch_size=BATCH)
        gradients = tape.gradient(loss, model.trainable_variables)
        optimizer.apply(gradients, model.trainable_variables)
        return loss

    @tf.function
    def step(batch: tuple[tf.Tensor, tf.Tensor]) -> tf.Tensor:
        return strategy.reduce("SUM", strategy.run(learn, batch), axis=None)

    state = [*model.variables, *optimizer.variables]
    checkpoint, losses = Path(task.step_dir, "checkpoint.npz"), []
    if checkpoint.exists():
        saved = np.load(checkpoint)
        for number, variable in enumerate(state):
            variable.assign(saved[f"arr_{number}"])
        losses = saved["losses"].tolist()
    resumed_from = len(losses)

    for epoch in range(resumed_from, epochs):
        losses.append(float(np.mean([step(batch) for batch in batches])))
        if task.rank == 0:
            # Write, then rename: a kill in between leaves the previous checkpoint whole.
            partial = checkpoint.with_name("partial.npz")
            np.savez(partial, *(variable.numpy() for variable in state), losses=losses)
            partial.replace(checkpoint)
            print(f"epoch {epoch + 1} loss {losses[-1]:.4f}")

    digest = hashlib.sha256(b"".join(weights.tobytes() for weights in model.get_weights())).hexdigest()
    print(f"rank {task.rank} weights {digest[:16]}")
    if task.rank == 0:
        task.output(first_loss=losses[0], loss=losses[-1], resumed_from=resumed_from)


if __name__ == "__main__":
    main()
