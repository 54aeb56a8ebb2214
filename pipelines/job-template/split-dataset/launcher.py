import jobcube_launcher
import numpy
from sklearn import datasets
from sklearn.model_selection import train_test_split

task = jobcube_launcher.task()
features, labels = getattr(datasets, f"load_{task.args['dataset']}")(return_X_y=True)
x_train, x_test, y_train, y_test = train_test_split(
    features, labels, test_size=task.args["test_share"], stratify=labels, random_state=0
)
numpy.savez(f"{task.step_dir}/data.npz", x_train=x_train, x_test=x_test, y_train=y_train, y_test=y_test)
print(f"{task.args['dataset']}: {len(y_train)} rows to train on, {len(y_test)} to test with")
task.output(train_rows=len(y_train), test_rows=len(y_test))
